# D4RL's nine locomotion datasets. Those with no built-in counterpart run only with --files.
axes:
  data:
    hopper-medium-expert:
      {file: hopper_medium_expert-v2.hdf5, data.sources: [litqd/hopper/medium-v0, litqd/hopper/expert-v0]}
    walker2d-medium-expert:
      {file: walker2d_medium_expert-v2.hdf5, data.sources: [litqd/walker2d/medium-v0, litqd/walker2d/expert-v0]}
    halfcheetah-medium-expert:
      {file: halfcheetah_medium_expert-v2.hdf5, data.sources: [litqd/halfcheetah/medium-v0, litqd/halfcheetah/expert-v0]}
    hopper-medium-replay: {file: hopper_medium_replay-v2.hdf5, data.sources: [litqd/hopper/medium-replay-v0]}
    walker2d-medium-replay: {file: walker2d_medium_replay-v2.hdf5}
    halfcheetah-medium-replay: {file: halfcheetah_medium_replay-v2.hdf5, data.sources: [litqd/halfcheetah/medium-replay-v0]}
    hopper-medium: {file: hopper_medium-v2.hdf5, data.sources: [litqd/hopper/medium-v0]}
    walker2d-medium: {file: walker2d_medium-v2.hdf5, data.sources: [litqd/walker2d/medium-v0]}
    halfcheetah-medium: {file: halfcheetah_medium-v2.hdf5, data.sources: [litqd/halfcheetah/medium-v0]}
