FROM python:3.13-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/setpoint \
    && /opt/setpoint/bin/pip install --no-cache-dir --constraint constraints.txt '.[kubernetes,ec2,msk]'

FROM python:3.13-slim
LABEL org.opencontainers.image.title="Setpoint" \
      org.opencontainers.image.description="An event-driven autoscaler for model serving"
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin setpoint
COPY --from=build /opt/setpoint /opt/setpoint
ENV PATH=/opt/setpoint/bin:$PATH \
    PYTHONUNBUFFERED=1
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
ENTRYPOINT ["setpoint"]
CMD ["serve"]
