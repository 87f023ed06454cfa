"""What `lgan.fit` and the command line share: trainers, run folders and logs."""
