# EDAC's number of critics and gradient penalty for each dataset. Elsewhere they are 10 and 1, the defaults.
rules:
  - where: {data: hopper-*, method: [UB*, DiscriminatorUB, EDAC]}
    set: {model.num_critics: 50}
  - where: {data: [walker2d-medium-expert, halfcheetah-medium-expert], method: [UB*, DiscriminatorUB, EDAC]}
    set: {model.critic_diversity_weight: 5.0}
