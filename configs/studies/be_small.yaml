# The Behavioral Entropy paper's comparison at a size that two cores finish: 200 000 steps, width 128, batch 256.
grids:
  walker-data:
    set: &exploring
      config: configs/walker_be.yaml
      model.hidden_size: 128
      model.representation_size: 128
      model.learning_rate: 0.0003
      data.batch_size: 256
      data.num_envs: 8
      trainer.max_steps: 24500
      trainer.val_check_interval: 3500
    axes:
      seed: [0, 1, 2]
      explorer: # At this size ICM's representation is a poor guide, so distances are between raw states.
        BE: &behavioral {model.reward: behavioral, model.raw_states: true}
        RE: {model.reward: renyi, model.raw_states: true}
        SE: {model.reward: shannon, model.raw_states: true}
        RND: {model.reward: rnd}
        SMM: {model.reward: smm}
        random: {model.reward: random}
        BE-ICM: {model.reward: behavioral}
  quadruped-data:
    set: {<<: *exploring, config: configs/quadruped_be.yaml}
    axes:
      seed: [0]
      explorer: {BE: *behavioral, random: {model.reward: random}}
  walker:
    data_from: walker-data
    only: {explorer: [BE, RE, SE, RND, SMM, random]}
    set: &learning
      model: TD3
      model.hidden_size: 128
      model.learning_rate: 0.0005
      model.gamma: 0.98
      model.tau: 0.05
      data.batch_size: 256
      trainer.max_steps: 15000
      trainer.val_check_interval: 15000
    axes:
      task:
        stand: {data.env: dm_control/walker-stand-v0}
        walk: &walk {data.env: dm_control/walker-walk-v0}
        run: {data.env: dm_control/walker-run-v0}
  representation:
    data_from: walker-data
    only: {explorer: BE-ICM}
    set: *learning
    axes:
      task: {walk: *walk}
  learners:
    data_from: walker-data
    only: {explorer: BE, seed: 0}
    set: *learning
    axes:
      task: {walk: *walk}
      learner:
        CQL: {model: CQL, model.preset: exorl, model.actor_learning_rate: 0.0005}
        CRR: {model: CRR}
  quadruped:
    data_from: quadruped-data
    set: *learning
    axes:
      task:
        walk: {data.env: dm_control/quadruped-walk-v0}
        run: {data.env: dm_control/quadruped-run-v0}
