# The worker for Fargate. `make image` builds it from dist/image/, which holds the same binary as the Lambda.
FROM public.ecr.aws/amazonlinux/amazonlinux:2023-minimal

COPY bootstrap /usr/local/bin/worker
COPY rds-authorities.pem /etc/datapump/rds-authorities.pem
ENV DATAPUMP_RDS_AUTHORITIES=/etc/datapump/rds-authorities.pem

USER 65534
# The state machine adds the task's path.
ENTRYPOINT ["/usr/local/bin/worker"]
