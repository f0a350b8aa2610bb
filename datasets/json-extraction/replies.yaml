# Written examples, not a real model's replies. "chairs" and "towels" are wrong on purpose.
- id: lamps
  output: '{"item": "lamp", "quantity": 2, "express": false, "city": "Leeds"}'
- id: kettle
  output: |
    ```json
    {"city": "Porto", "item": "Kettle", "quantity": 1, "express": true}
    ```
- id: mugs
  output: '{"item": "mug", "quantity": 12, "express": false, "city": null}'
- id: chairs
  output: '{"item": "chair", "quantity": 4, "express": false, "city": "Graz"}'
- id: rugs
  output: '{"item": "rug", "quantity": 3, "express": true, "city": "Osaka"}'
- id: towels
  output: '{"item": "towel", "quantity": "ten", "express": false, "city": "Quito"}'
