# The Explorer at its defaults with each reward, and TD3 on each dataset.
grids:
  walker-data:
    set: {model: Explorer, data.env: dm_control/walker-walk-v0, data.eval_episodes: 0}
    axes: &explorers
      seed: [1, 2, 3]
      explorer:
        BE-0.5: {model.reward: behavioral, model.prelec_alpha: 0.5}
        BE-0.7: {model.reward: behavioral, model.prelec_alpha: 0.7}
        BE-1.5: {model.reward: behavioral, model.prelec_alpha: 1.5}
        BE-3.0: {model.reward: behavioral, model.prelec_alpha: 3.0}
        RE: {model.reward: renyi}
        SE: {model.reward: shannon}
        RND: {model.reward: rnd}
        random: {model.reward: random}
  quadruped-data:
    set: {model: Explorer, data.env: dm_control/quadruped-walk-v0, data.eval_episodes: 0}
    axes: *explorers
  walker:
    data_from: walker-data
    set: {config: configs/explored_td3.yaml}
    axes:
      task:
        stand: {data.env: dm_control/walker-stand-v0}
        walk: {data.env: dm_control/walker-walk-v0}
        run: {data.env: dm_control/walker-run-v0}
  quadruped:
    data_from: quadruped-data
    set: {config: configs/explored_td3.yaml}
    axes:
      task:
        walk: {data.env: dm_control/quadruped-walk-v0}
