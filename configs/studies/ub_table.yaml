# The UB paper's Table 1: five agents on D4RL, and nine on the diverse suite. It needs GPUs.
grids:
  standard:
    include: [parts/locomotion.yaml, parts/ensembles.yaml]
    set: {model.num_agents: 5, trainer.val_check_interval: 100000}
    axes: &axes
      method:
        UB: {model: UB}
        DiveOff: {model: DiveOff}
        CLUE: {model: CLUE}
        SORL: {model: SORL}
        UB-lambda0: {model: UB, model.uniqueness_weight: 0.0}
        OffsetClones: {model: OffsetClones}
      seed: [0, 1, 2, 3, 4]
  diverse:
    include: [parts/diverse.yaml, parts/ensembles.yaml]
    set: {model.num_agents: 9, trainer.val_check_interval: 100000}
    axes: *axes
    rules:
      - where: {data: walker2d-medium-expert, method: UB}
        set: {model.uniqueness_weight: 0.5}
