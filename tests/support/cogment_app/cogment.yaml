import:
  proto:
    - data.proto
commands:
  generate: python -m cogment.generate
environment:
  config_type: auction.Rules
trial:
  config_type: auction.Rules
actor_classes:
  - name: bidder
    action:
      space: auction.Bid
    observation:
      space: auction.Lot
    config_type: auction.Habit
