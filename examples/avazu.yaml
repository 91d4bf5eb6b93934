# Kaggle's Avazu click log, as it comes:
#   make train-export SPEC=examples/avazu.yaml DATA=train.gz STORE=models/avazu
# The full log spans ten days. To hold out its latest rows, add: time: hour
name: avazu
label: click
context:
  hour: {type: time, format: "%y%m%d%H"}
  C1: category
  site_id: category
  site_domain: category
  site_category: category
  app_id: category
  app_domain: category
  app_category: category
  device_id: category
  device_ip: category
  device_model: category
  device_type: category
  device_conn_type: category
item:
  banner_pos: category
  C14: category
  C15: category
  C16: category
  C17: category
  C18: category
  C19: category
  C20: category
  C21: category
