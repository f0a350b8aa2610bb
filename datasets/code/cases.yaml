# A test is Python...
- id: initials
  input: Write initials(name), which returns the capital initials of a name's words as one string.
  test: |
    assert initials("mary ann lee") == "MAL"
    assert initials("  ") == ""

- id: median
  input: Write median(numbers) for a list that is not empty.
  entry_point: median
  test: |
    def check(candidate):
        assert candidate([3, 1, 2]) == 2
        assert candidate([4, 1, 3, 2]) == 2.5

- id: total
  input: An Item has a price and a count. Write total(items), the cost of them all.
  preamble: |
    from collections import namedtuple
    Item = namedtuple("Item", "price count")
  test: |
    assert total([Item(3, 2), Item(5, 1)]) == 11
    assert total([]) == 0

# ...or pairs of arguments and results...
- id: chunks
  input: Write chunks(items, size), which returns a list of lists. The last may be shorter.
  entry_point: chunks
  test:
    - {input: [[1, 2, 3], 2], output: [[1, 2], [3]]}
    - {input: [[], 4], output: []}

- id: leap
  input: Write is_leap(year) for the Gregorian calendar.
  entry_point: is_leap
  test:
    - {input: 2024, output: true}
    - {input: 1900, output: false}

# ...or, with no entry_point, pairs of standard input and output.
- id: longest
  input: Write a program that prints the longest word of its standard input.
  test:
    - {input: "a fine morning\n", output: morning}
    - {input: "one\nthree\ntwo\n", output: three}
