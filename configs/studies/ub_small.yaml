# The UB paper's central claim at a size that two cores finish: three agents on the built-in HalfCheetah medium data.
grids:
  halfcheetah:
    set: {data.sources: [litqd/halfcheetah/medium-v0], model.num_agents: 3, trainer.val_check_interval: 25000}
    axes:
      seed: [0, 1, 2]
      method:
        UB: {model: UB}
        UB-lambda0: {model: UB, model.uniqueness_weight: 0.0}
        DiscriminatorUB: {model: DiscriminatorUB}
        AnchoredUB: {model: AnchoredUB}
        DiveOff: {model: DiveOff}
        SORL: {model: SORL}
        CLUE: {model: CLUE}
        OffsetClones: {model: OffsetClones}
    rules:
      - where: {method: [UB*, DiscriminatorUB]}
        set:
          model.hidden_size: 64
          model.standardize: true
          model.learning_rate: 0.001
          model.tau: 0.02
          trainer.max_steps: 50000
      - where: {method: [DiveOff, SORL, CLUE]}
        set: {model.hidden_size: 128, model.learning_rate: 0.001, model.tau: 0.02, trainer.max_steps: 12000}
      - where: {method: [AnchoredUB, OffsetClones]}
        set: {trainer.max_steps: 6000}
