# Whether bf16 learns as well as float32, on tasks where Q-values reach the hundreds.
grids:
  ub:
    set:
      model: UB
      model.num_agents: 3
      model.hidden_size: 64
      model.standardize: true
      model.learning_rate: 0.001
      model.tau: 0.02
      data.sources: [litqd/halfcheetah/medium-v0]
      trainer.max_steps: 50000
      trainer.val_check_interval: 25000
    axes: &compared
      trainer.precision: [32-true, bf16-mixed]
      seed: [0, 1, 2]
  anchored:
    set: {model: AnchoredUB, data.sources: [litqd/walker2d/expert-v0]}
    axes: *compared
  td3:
    set:
      model: TD3
      model.cloning_weight: 0.4
      model.rescale: false # Otherwise Q stays near 40.
      model.hidden_size: 256
      model.learning_rate: 0.0003
      data.sources: [litqd/halfcheetah/medium-v0]
      data.batch_size: 256
      trainer.max_steps: 30000
    axes: *compared
