# What not to do: the backend's 40 endpoints, mirrored one for one. `vouchsafe eval` sets it beside vouchsafe.yaml.
upstreams:
  shop:
    rest: http://127.0.0.1:7701
    openapi: shop.openapi.yaml
    trust: internal
    auth: call-token
    expose: { "get*": read, "list*": read, "find*": read, exportData: read, "*": write }
