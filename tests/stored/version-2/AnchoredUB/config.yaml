seed_everything: 0
model:
  class_path: AnchoredUB
  init_args:
    num_agents: 3
    uniqueness_weight: 1.0
    hidden_size: 16
    reward_weight: 0.35
    value_weight: 0.013
    anchor_weight: 0.045
    support_weight: 0.09
    horizon: 5
    imagined_episodes: 6
    learning_rate: 0.003
    model_updates: 30
data:
  sources: []
  env: Slider-v0
  batch_size: 32
  eval_episodes: 2
  columns: null
trainer:
  max_steps: 60
  precision: 32-true
  compile: false
  val_check_interval: 20
  log_every_n_steps: 20
  checkpoint_minutes: 5.0
