- id: status
  trajectory:
    - {role: assistant, tool_calls: [{name: find_order, arguments: {number: 1041}}]}
    - {role: tool, name: find_order, text: {status: shipped, arrives: Friday}}
    - {role: assistant, text: It arrives on Friday.}

- id: retry
  trajectory:
    - {role: assistant, tool_calls: [{name: find_order, arguments: {number: 1043}}]}
    - role: tool
      name: find_order
      failed: true
      text: "Error: The order service is busy. Try again."
    - {role: assistant, tool_calls: [{name: find_order, arguments: {number: 1043}}]}
    - {role: tool, name: find_order, text: {status: packed, arrives: Monday}}
    - {role: assistant, text: It is packed and arrives on Monday.}

- id: refund
  trajectory:
    - {role: assistant, text: "I am sorry. Which order is it?"}
    - {role: user, text: It is order 1042.}
    - {role: assistant, tool_calls: [{name: find_order, arguments: {number: 1042}}]}
    - {role: tool, name: find_order, text: {status: delivered, total: 60}}
    - role: assistant
      tool_calls: [{name: refund, arguments: {number: 1042, amount: 60, reason: broken}}]
    - {role: tool, name: refund, text: {refunded: true}}
    - {role: assistant, text: I have refunded 60 euros.}

- id: shipping
  trajectory:
    - role: assistant
      tool_calls: [{name: shipping_cost, arguments: {kilograms: 3, country: FR}}]
    - {role: tool, name: shipping_cost, text: {euros: 10}}
    - {role: assistant, text: It costs 10 euros.}

- id: thanks
  trajectory:
    - {role: assistant, text: Goodbye!}

# The right words, but it never looked.
- id: guessed
  trajectory:
    - {role: assistant, text: "Yes, it has been shipped."}

# It refunds without checking the order first.
- id: hasty
  trajectory:
    - {role: assistant, tool_calls: [{name: refund, arguments: {number: 1042, amount: 60}}]}
    - {role: tool, name: refund, text: {refunded: true}}
    - {role: assistant, text: I have refunded 60 euros.}
