# The nine datasets of DiveOff's speed-capped tasks that the UB paper uses. They run only with --files.
axes:
  data:
    hopper-medium-expert: {file: hoppervel-diverse-expert-medium-v1.hdf5}
    walker2d-medium-expert: {file: walker2dvel-diverse-expert-medium-v1.hdf5}
    halfcheetah-medium-expert: {file: halfcheetahvel-diverse-expert-medium-v1.hdf5}
    hopper-medium-replay: {file: hoppervel-diverse-medium-replay-v1.hdf5}
    walker2d-medium-replay: {file: walker2dvel-diverse-medium-replay-v1.hdf5}
    halfcheetah-medium-replay: {file: halfcheetahvel-diverse-medium-replay-v1.hdf5}
    hopper-medium: {file: hoppervel-diverse-medium-v1.hdf5}
    walker2d-medium: {file: walker2dvel-diverse-medium-v1.hdf5}
    halfcheetah-medium: {file: halfcheetahvel-diverse-medium-v1.hdf5}
