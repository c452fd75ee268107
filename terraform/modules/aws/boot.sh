# shellcheck shell=bash
# Runs once on a new Amazon Linux machine, after the variables that nodes.tf sets, and installs the service.
set -euo pipefail

dnf install --assumeyes --quiet docker jq
mkdir -p /etc/tarn /var/lib/tarn
base64 --decode <<<"$SETTINGS" >/etc/tarn/settings
declare -p SERVICE IMAGE AWS_REGION ECR_REGION SECRETS TLS_SECRET >/etc/tarn/node

cat >/usr/local/bin/run-tarn <<'SCRIPT'
#!/bin/bash
set -euo pipefail
source /etc/tarn/node
umask 077

# Instance storage is blank after a stop, and keeps its files through a reboot.
disk=$(lsblk --nodeps --noheadings --paths --output NAME,MODEL | awk '/Instance Storage/ && !seen++ { print $1 }')
if [ -n "$disk" ] && ! mountpoint --quiet /var/lib/tarn; then
    blkid "$disk" || mkfs.xfs "$disk"
    mount -o noatime "$disk" /var/lib/tarn
fi

secret() { aws secretsmanager get-secret-value --secret-id "$1" --query SecretString --output text; }
mkdir -p /run/tarn/tls
cp /etc/tarn/settings /run/tarn/variables
for pair in $SECRETS; do
    value=$(secret "${pair#*=}")
    echo "${pair%%=*}=$value" >>/run/tarn/variables
done
flags=(--listen "$(ec2-metadata --quiet --local-ipv4):7400" --zone "$(ec2-metadata --quiet --availability-zone)")
if [ -n "$TLS_SECRET" ]; then
    for part in certificate key; do secret "$TLS_SECRET" | jq --exit-status --raw-output ".$part" >"/run/tarn/tls/$part"; done
    flags+=(--tls-cert /tls/certificate --tls-key /tls/key --http-tls)
fi
chown -R 10001:10001 /run/tarn/tls /var/lib/tarn

if [ -n "$ECR_REGION" ]; then
    aws ecr get-login-password --region "$ECR_REGION" | docker login --username AWS --password-stdin "${IMAGE%%/*}"
fi
docker rm --force tarn 2>/dev/null
exec docker run --rm --name tarn --network host --cap-drop ALL --stop-timeout 45 --log-driver none \
    --ulimit nofile=65536:65536 --env-file /run/tarn/variables --volume /var/lib/tarn:/data --volume /run/tarn/tls:/tls:ro \
    "$IMAGE" "$SERVICE" "${flags[@]}"
SCRIPT
chmod +x /usr/local/bin/run-tarn

cat >/etc/systemd/system/tarn.service <<'UNIT'
[Unit]
Description=Tarn
Requires=docker.service
After=docker.service network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/local/bin/run-tarn
ExecStop=/usr/bin/docker stop tarn
Restart=always
RestartSec=3
TimeoutStopSec=60

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --now tarn
