# A worker's image: Anabranch's own, with your libraries and your app added.
ARG BASE=anabranch:0.2.0
FROM ${BASE}
USER root
COPY requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt
COPY people.py .
USER 10001:10001
CMD ["worker", "people:app"]
