seed_everything: 0
model:
  class_path: UB
  init_args:
    num_agents: 3
    num_critics: 2
    hidden_size: 16
    depth: 3
    uniqueness_weight: 1.0
    critic_diversity_weight: 1.0
    gamma: 0.99
    tau: 0.005
    learning_rate: 0.0003
    backup_entropy: true
    actor_bonus: false
    rescale: true
    standardize: false
    descriptors: null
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
