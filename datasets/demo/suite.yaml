# The suite that `evalrail demo` runs. It sends nothing anywhere.
name: demo
dataset: cases.jsonl

prompt:
  system: Answer in one short sentence.

params:
  max_tokens: 96

models:
  # Recorded from HuggingFaceTB/SmolLM2-135M-Instruct with this prompt, at temperature 0.
  - {name: smollm2-135m, recorded: replies.jsonl}

scorers:
  - type: contains

# Model-labelled verdicts on the recorded replies that the scorer fails. They fit no other replies.
judge: {recorded: verdicts.jsonl}

gate:
  min_pass_rate: 0.5
