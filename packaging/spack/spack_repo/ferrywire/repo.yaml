repo:
  namespace: ferrywire
  api: v2.0
