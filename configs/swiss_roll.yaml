# Three modes on a rolled sheet in 3-D.
data:
  class_path: lgan.data.SwissRollDataModule
