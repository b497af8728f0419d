# A preset lists what differs from the checkout's params.yaml, which is this one.
tracking:
  experiment: scenes
