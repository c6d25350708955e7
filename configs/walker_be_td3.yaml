# The Behavioral Entropy paper's offline stage. Name an explorer's run folder: --data.sources=runs/RUN.
# The data is relabelled for the task named here: walker-stand, walker-walk or walker-run.
model:
  class_path: TD3
data:
  env: dm_control/walker-walk-v0
trainer:
  max_steps: 100000
