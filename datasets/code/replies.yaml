# Written examples, not a real model's replies. "median" and "leap" are wrong on purpose.
- id: initials
  output: |
    ```python
    def initials(name):
        return "".join(word[0] for word in name.split()).upper()
    ```
- id: median
  output: |
    Sort the list and take the middle:
    ```python
    def median(numbers):
        return sorted(numbers)[len(numbers) // 2]
    ```
- id: total
  output: |
    def total(items):
        return sum(item.price * item.count for item in items)
- id: chunks
  output: |
    ```python
    def chunks(items, size):
        return [items[start : start + size] for start in range(0, len(items), size)]
    ```
- id: leap
  output: |
    ```python
    def is_leap(year):
        return year % 4 == 0
    ```
- id: longest
  output: |
    ```python
    import sys

    print(max(sys.stdin.read().split(), key=len))
    ```
