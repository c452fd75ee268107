# Every node is in an Auto Scaling group, which replaces it if its machine fails.
#
# A replica of the log or a control service is a group of one with a network interface of its own, so that its
# successor has its address. No group refreshes its instances by itself: two replicas of the log must never go at once.

locals {
  groups = merge(
    { for zone in range(3) : "wal-${zone + 1}" => { service = "wal", zone = zone, min = 1, max = 1 } },
    { for zone in range(2) : "control-${zone + 1}" => { service = "control", zone = zone, min = 1, max = 1 } },
    {
      storage = { service = "storage", zone = null, min = var.storage_nodes, max = var.storage_nodes }
      compute = { service = "compute", zone = null, min = var.compute_nodes.min, max = var.compute_nodes.max }
    },
  )

  settings = merge(var.settings, {
    AWS_REGION        = aws_s3_bucket.this.bucket_region
    TARN_STORE        = "s3://${aws_s3_bucket.this.bucket}/tarn"
    TARN_CONTROL      = join(",", [for name in ["control-1", "control-2"] : "${aws_network_interface.this[name].private_ip}:7400"])
    TARN_ADVERTISE_PG = "${local.host}:${local.ports.postgres.outer}"
  })

  # What boot.sh is given.
  boot = { for name, group in local.groups : name => {
    SERVICE    = group.service
    IMAGE      = var.image
    AWS_REGION = local.settings.AWS_REGION
    ECR_REGION = join("", [for image in local.ecr : image[1]])
    SETTINGS   = base64encode(join("", [for variable, value in local.settings : "${variable}=${value}\n"]))
    SECRETS    = join(" ", [for secret in local.secrets[group.service] : "${secret}=${aws_secretsmanager_secret_version.this[secret].secret_id}"])
    TLS_SECRET = join("", local.tls_secrets[group.service])
  } }
}

data "aws_ssm_parameter" "image" {
  name = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
}

data "aws_ec2_instance_type" "wal" {
  instance_type = var.instance_types.wal
  lifecycle {
    postcondition {
      condition     = self.instance_storage_supported
      error_message = "The log needs an instance type with NVMe storage of its own."
    }
  }
}

resource "aws_network_interface" "this" {
  for_each        = { for name, group in local.groups : name => group if group.zone != null }
  description     = "${var.name}-${each.key}"
  subnet_id       = var.subnet_ids[each.value.zone]
  security_groups = [aws_security_group.cluster.id]
}

resource "aws_launch_template" "this" {
  for_each               = local.groups
  name_prefix            = "${var.name}-${each.key}-"
  image_id               = data.aws_ssm_parameter.image.insecure_value
  instance_type          = var.instance_types[each.value.service]
  update_default_version = true
  user_data = base64encode(join("\n", concat(
    ["#!/bin/bash"],
    [for variable, value in local.boot[each.key] : "export ${variable}='${value}'"],
    [file("${path.module}/boot.sh")],
  )))

  iam_instance_profile {
    arn = aws_iam_instance_profile.this[each.value.service].arn
  }
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }
  network_interfaces {
    network_interface_id  = each.value.zone == null ? null : aws_network_interface.this[each.key].id
    delete_on_termination = each.value.zone == null
    security_groups = each.value.zone != null ? null : [
      for name in ["cluster", "compute"] : local.security_groups[name] if contains(["cluster", each.key], name)
    ]
  }
  block_device_mappings {
    device_name = "/dev/xvda"
    ebs {
      encrypted   = true
      volume_type = "gp3"
      volume_size = 30
    }
  }
  tag_specifications {
    resource_type = "instance"
    tags          = { Name = "${var.name}-${each.key}" }
  }
}

resource "aws_autoscaling_group" "this" {
  for_each            = local.groups
  name                = "${var.name}-${each.key}"
  min_size            = each.value.min
  max_size            = each.value.max
  availability_zones  = each.value.zone == null ? null : [local.zones[each.value.zone]]
  vpc_zone_identifier = each.value.zone == null ? var.subnet_ids : null
  target_group_arns   = [for group in aws_lb_target_group.this : group.arn if each.key == "compute"]
  # Not the balancer's check: while the log has no leader, that would end every compute node.
  health_check_type       = "EC2"
  default_instance_warmup = 180

  launch_template {
    id      = aws_launch_template.this[each.key].id
    version = aws_launch_template.this[each.key].latest_version
  }
  depends_on = [
    aws_s3_bucket_server_side_encryption_configuration.this,
    aws_vpc_security_group_egress_rule.https,
    aws_vpc_security_group_egress_rule.inner,
    aws_vpc_security_group_ingress_rule.inner,
  ]
}

resource "aws_autoscaling_policy" "compute" {
  name                   = "cpu"
  autoscaling_group_name = aws_autoscaling_group.this["compute"].name
  policy_type            = "TargetTrackingScaling"
  target_tracking_configuration {
    target_value = 60
    predefined_metric_specification {
      predefined_metric_type = "ASGAverageCPUUtilization"
    }
  }
}
