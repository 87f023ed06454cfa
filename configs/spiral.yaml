# Three modes along a spiral in the plane.
data:
  class_path: lgan.data.SpiralDataModule
