# The UB paper's ablations: no bonus, a learned bonus, the number of agents, and critics against λ. It needs GPUs.
grids:
  bonus:
    include: [parts/locomotion.yaml, parts/ensembles.yaml]
    set: &seldom {trainer.val_check_interval: 100000}
    axes:
      method:
        UB: {model: UB}
        DiscriminatorUB: {model: DiscriminatorUB}
        UB-lambda0: &independent {model: UB, model.uniqueness_weight: 0.0}
        OffsetClones: {model: OffsetClones}
      seed: &seeds [0, 1, 2, 3, 4]
  agents:
    include: [parts/locomotion.yaml]
    only: {data: halfcheetah-medium}
    set: *seldom
    axes:
      model.num_agents: [2, 3, 4]
      method: {UB: {model: UB}, UB-lambda0: *independent, OffsetClones: {model: OffsetClones}}
      seed: *seeds
  critics: # Its offset clones are those of the first grid.
    include: [parts/locomotion.yaml]
    only: {data: halfcheetah-medium}
    set: {<<: *seldom, model: UB}
    axes:
      model.num_critics: [10, 20, 30]
      model.uniqueness_weight: [0.0, 0.5, 1.0]
      seed: *seeds
