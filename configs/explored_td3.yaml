# TD3 on an explorer's data, in minutes. Name its run folder: --data.sources=runs/RUN.
# The data is relabelled for the task named here: walker-stand, -walk or -run, or quadruped-walk or -run.
model:
  class_path: TD3
  init_args:
    hidden_size: 256
    standardize: true
    gamma: 0.98
    tau: 0.03
    learning_rate: 0.0005
data:
  env: dm_control/walker-walk-v0
  batch_size: 256
trainer:
  max_steps: 30000
  val_check_interval: 10000
