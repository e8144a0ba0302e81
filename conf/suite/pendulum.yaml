# How a Pendulum policy copes with other gravity and with noisy sensors.
env: Pendulum-v1
episodes: 10
tasks:
  standard/earth: {}
  gravity/weak:
    kwargs: {g: 7}
  gravity/strong:
    kwargs: {g: 13}
  noise/light:
    wrappers: [{_target_: oarlock.envs.wrappers.ObservationNoise, std: 0.05}]
  noise/heavy:
    wrappers: [{_target_: oarlock.envs.wrappers.ObservationNoise, std: 0.3}]
