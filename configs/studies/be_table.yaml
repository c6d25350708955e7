# The Behavioral Entropy paper's table, with its grids of α and q. Each seed explores afresh. It needs GPUs.
grids:
  walker-data:
    set: {config: configs/walker_be.yaml}
    axes: &explorers
      explorer:
        BE-0.2: {model.reward: behavioral, model.prelec_alpha: 0.2}
        BE-0.5: {model.reward: behavioral, model.prelec_alpha: 0.5}
        BE-0.7: {model.reward: behavioral, model.prelec_alpha: 0.7}
        BE-0.9: {model.reward: behavioral, model.prelec_alpha: 0.9}
        BE-1.5: {model.reward: behavioral, model.prelec_alpha: 1.5}
        BE-2.0: {model.reward: behavioral, model.prelec_alpha: 2.0}
        BE-3.0: {model.reward: behavioral, model.prelec_alpha: 3.0}
        BE-5.0: {model.reward: behavioral, model.prelec_alpha: 5.0}
        RE-0.2: {model.reward: renyi, model.renyi_q: 0.2}
        RE-0.5: {model.reward: renyi, model.renyi_q: 0.5}
        RE-0.7: {model.reward: renyi, model.renyi_q: 0.7}
        RE-0.9: {model.reward: renyi, model.renyi_q: 0.9}
        RE-1.1: {model.reward: renyi, model.renyi_q: 1.1}
        SE: {model.reward: shannon}
        RND: {model.reward: rnd}
        SMM: {model.reward: smm}
        SMM-URLB: {model.reward: smm, model.confusion_weight: 1.0}
        random: {model.reward: random}
      seed: [0, 1, 2]
  quadruped-data:
    set: {config: configs/quadruped_be.yaml}
    axes: *explorers
  walker:
    data_from: walker-data
    axes:
      task:
        stand: {data.env: dm_control/walker-stand-v0}
        walk: {data.env: dm_control/walker-walk-v0}
        run: {data.env: dm_control/walker-run-v0}
      learner: &learners
        TD3: {model: TD3}
        CQL: {model: CQL, model.preset: exorl}
        CRR: {model: CRR}
  quadruped:
    data_from: quadruped-data
    axes:
      task:
        walk: {data.env: dm_control/quadruped-walk-v0}
        run: {data.env: dm_control/quadruped-run-v0}
      learner: *learners
