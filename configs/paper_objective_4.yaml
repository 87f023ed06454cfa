# Objective (4) of Martin (2021), with no other term: one real and one generated x for each y, a
# fixed Gaussian latent, and a gradient penalty in x alone.
# Add `--model.y_penalty 1` for the critic that is Lipschitz in (x, y), which is objective (2).
data:
  class_path: lgan.data.SbibmDataModule
  init_args:
    task: gaussian_mixture
model:
  class_path: lgan.ConditionalWGAN
  init_args:
    constraint: one_sided
    y_penalty: 0.0
    pairs: false
    detrend: false
    score_weight: 0.0
    validation_fraction: 0.0
    settle: false
trainer:
  max_steps: 5000
