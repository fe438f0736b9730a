# The GPU Operator on any host that has the driver, with no toolkit anywhere.
# For an operator that works today, follow docs/moving.md instead.
driver:
  enabled: false
toolkit:
  enabled: false
cdi:
  enabled: false
  nriPluginEnabled: false
operator:
  # The operator's pods must not ask for an "nvidia" runtime, which nothing has set up.
  # Never set this with the toolkit on: it would install itself as the handler of this name.
  runtimeClass: runc
