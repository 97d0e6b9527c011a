# Your table, with the strongest model: a network, boosted trees, a forest and an additive model, blended.
# Give --data.source.path FILE --data.source.label COL --data.positive_classes '[LABEL]'.
extends: [tabular]
members: [network, trees, forest, additive] # [trees] alone is a quick run
