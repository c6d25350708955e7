# Train SAC online, then record medium, expert and medium-replay datasets in the run's folder.
# Any continuous Gymnasium environment works: add --data.env=Hopper-v5.
model:
  class_path: SAC
  init_args:
    learning_rate: 0.0007
    tau: 0.01
data:
  env: Walker2d-v5
  num_envs: 4
trainer:
  max_steps: 400000
  val_check_interval: 5000
  log_every_n_steps: 1000
