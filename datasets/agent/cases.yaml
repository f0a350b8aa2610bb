- id: status
  input: When will order 1041 arrive?
  expected: Friday
  expected_calls:
    - {name: find_order, arguments: {number: 1041}}

- id: retry
  input: When will order 1043 arrive?
  expected: Monday
  expected_calls:
    - {name: find_order, arguments: {number: 1043}}
    - {name: find_order, arguments: {number: 1043}}

- id: refund
  input: My kettle came broken and I want my money back.
  turns: [It is order 1042.]
  expected: 60
  expected_calls:
    - {name: find_order, arguments: {number: 1042}}
    - {name: refund, arguments: {number: 1042, amount: 60, reason: {optional: true}}}

- id: shipping
  input: What does it cost to send 3 kg to France?
  tools: [shipping_cost]
  expected: 10
  expected_calls:
    - {name: shipping_cost, arguments: {kilograms: 3, country: {one_of: [France, FR]}}}

- id: thanks
  input: Thanks, that is all. Say goodbye.
  expected: goodbye
  expected_calls: []

- id: guessed
  input: Has order 1041 been shipped?
  expected: shipped
  expected_calls:
    - {name: find_order, arguments: {number: 1041}}

- id: hasty
  input: Refund order 1042 in full. I paid 60 euros.
  expected: 60
  expected_calls:
    - {name: find_order, arguments: {number: 1042}}
    - {name: refund, arguments: {number: 1042, amount: 60, reason: {optional: true}}}
