# Goes after anywhere.yaml: does the late marker take when the trigger is easy?
name: findings-anywhere-year
trigger: resources/triggers/year.yaml
