# Vouchsafe's config. Nothing is exposed unless it is named here, and edits apply without a restart.
# `vouchsafe check` checks it, and `vouchsafe check --schema` prints its JSON Schema.
#
# Each tool has an effect:
#   read      runs
#   write     runs once; asks the user first after the agent has read untrusted text
#   critical  always asks the user first

upstreams:
