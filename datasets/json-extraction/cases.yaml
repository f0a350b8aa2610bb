- id: lamps
  input: Please send two lamps to Leeds. No hurry.
  expected: {item: lamp, quantity: 2, express: false, city: Leeds}
- id: kettle
  input: I need a kettle by tomorrow, whatever it costs. I am in Porto.
  expected: {item: kettle, quantity: 1, express: true, city: Porto}
- id: mugs
  input: A dozen mugs, standard post. You have my address.
  expected: {item: mug, quantity: 12, express: false, city: null}
- id: chairs
  input: Four chairs to Graz, please. Sorry, make that six.
  expected: {item: chair, quantity: 6, express: false, city: Graz}
- id: rugs
  input: Rush three rugs to our Osaka office, not the one in Kobe.
  expected: {item: rug, quantity: 3, express: true, city: Osaka}
- id: towels
  input: Ten towels for Quito by ordinary mail.
  expected: {item: towel, quantity: 10, express: false, city: Quito}
