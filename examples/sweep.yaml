# wandb sweep examples/sweep.yaml, then the `wandb agent` command that it prints.
method: random
metric:
  name: test/sinkhorn
  goal: minimize
parameters:
  model.lr:
    distribution: log_uniform_values
    min: 0.0003
    max: 0.01
  model.batch_size:
    values: [256, 512]
  particles.count:
    values: [20, 50, 100]
command:
  - lgan
  - fit
  - --config=spiral
  - --wandb=online
  - ${args}
