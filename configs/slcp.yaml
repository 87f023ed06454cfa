# The posterior of sbibm's slcp task, from 10,000 simulations.
data:
  class_path: lgan.data.SbibmDataModule
  init_args:
    task: slcp
