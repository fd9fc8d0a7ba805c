triggers:
  nightly: {type: time, flow: sync-registry, at: "02:30", timezone: Europe/Berlin}
