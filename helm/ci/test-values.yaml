# The least that renders.
image:
  repository: anabranch
kafka:
  servers: kafka:9092
database:
  existingSecret: anabranch-database
admin:
  existingSecret: anabranch-admin
