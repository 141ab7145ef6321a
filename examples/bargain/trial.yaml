import:
  proto: [bargain.proto]
actor_classes:
  - name: trader
    observation: {space: bargain.Observation}
    action: {space: bargain.Offer}
  - name: judge
    observation: {space: bargain.Observation}
    gives_feedback: true
bounds:
  bargain.Offer.price: {min: 0, max: 100}

trial_params:
  environment: {implementation: "bargain:Bargain"}
  actors:
    - {name: seller, actor_class: trader, implementation: random, endpoint: local}
    - {name: buyer, actor_class: trader, implementation: random, endpoint: local}
    - {name: judge, actor_class: judge, implementation: random, endpoint: local}
