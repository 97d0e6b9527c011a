# Your table of texts: a linear model on their words and pairs of words, blended with one on a frozen sentence encoder.
# That needs the extra `text`, and downloads 91 MB of weights on first use. Without it, the first works alone.
# Give --data.source.path FILE --data.source.label COL --data.positive_classes '[LABEL]' --data.source.text '[COL]'.
extends: [probe]
members: [ngrams, linear]
data:
  source: lightning_tpauc.data.Table
  encoder: hf/sentence-transformers/all-MiniLM-L6-v2 # for English; docs/how-to/images-and-text.md names one for other languages
