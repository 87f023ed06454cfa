# The posterior of sbibm's two_moons task, from 10,000 simulations.
data:
  class_path: lgan.data.SbibmDataModule
  init_args:
    task: two_moons
