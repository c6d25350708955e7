# The UB paper's Table 6, on Minari's Atari datasets, which are downloaded. The paper does not name its data.
grids:
  atari:
    set: {config: configs/atari.yaml, model.num_agents: 3}
    axes:
      data:
        SpaceInvaders: {data.sources: [atari/spaceinvaders/expert-v0]}
        Riverraid: {data.sources: [atari/riverraid/expert-v0]}
      method:
        DiscreteUB: {}
        SORL: {model: SORL}
        DiscreteUB-lambda0: {model.uniqueness_weight: 0.0}
        OffsetClones: {model: OffsetClones}
      seed: [0, 1, 2]
