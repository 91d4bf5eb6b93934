# The Open Bandit Dataset (Saito et al. 2020): a fashion shop's impressions, in three display positions.
#   make train-export SPEC=examples/open-bandit.yaml DATA=all.csv STORE=models/open-bandit
name: open-bandit
label: click
time: timestamp
position: position
item_id: item_id
context:
  timestamp: time
  user_feature_0: category
  user_feature_1: category
  user_feature_2: category
  user_feature_3: category
item:
  item_id: category
