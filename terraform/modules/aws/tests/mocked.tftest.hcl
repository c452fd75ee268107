# The provider checks every argument, and its answers are made up: nothing reaches AWS.

mock_provider "aws" {
  mock_data "aws_partition" { defaults = { partition = "aws" } }
  mock_data "aws_ec2_instance_type" { defaults = { instance_storage_supported = true } }
  mock_data "aws_secretsmanager_random_password" { defaults = { random_password = "very-secret" } }
  mock_resource "aws_s3_bucket" { defaults = { arn = "arn:aws:s3:::data", bucket = "data", bucket_region = "eu-west-1" } }
  mock_resource "aws_kms_key" { defaults = { arn = "arn:aws:kms:eu-west-1:111122223333:key/k" } }
  mock_resource "aws_iam_role" { defaults = { id = "role" } }
  mock_resource "aws_iam_instance_profile" { defaults = { arn = "arn:aws:iam::111122223333:instance-profile/p" } }
  mock_resource "aws_lb" { defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:111122223333:loadbalancer/net/b/1" } }
  mock_resource "aws_lb_target_group" { defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:111122223333:targetgroup/g/1" } }
  mock_resource "aws_launch_template" { defaults = { id = "lt-1" } }
  mock_resource "aws_network_interface" { defaults = { private_ip = "10.0.0.5" } }
}

override_data {
  target = data.aws_subnet.first
  values = { availability_zone = "eu-west-1a" }
}
override_data {
  target = data.aws_subnet.second
  values = { availability_zone = "eu-west-1b" }
}
override_data {
  target = data.aws_subnet.third
  values = { availability_zone = "eu-west-1c" }
}
override_resource {
  target = aws_security_group.compute
  values = { id = "sg-compute" }
}

variables {
  image         = "111122223333.dkr.ecr.eu-west-1.amazonaws.com/tarn:1"
  subnet_ids    = ["subnet-a", "subnet-b", "subnet-c"]
  allowed_cidrs = ["10.0.0.0/8"]
}

run "the_internet_needs_tls" {
  command = plan
  variables { public_subnet_ids = ["subnet-d"] }
  expect_failures = [var.public_subnet_ids]
}

run "two_zones_are_too_few" {
  command = plan
  override_data {
    target = data.aws_subnet.third
    values = { availability_zone = "eu-west-1a" }
  }
  expect_failures = [aws_lb.this]
}

run "a_cluster" {
  variables {
    tls = { domain = "db.example.com", secret_arn = "arn:aws:secretsmanager:eu-west-1:111122223333:secret:tls" }
  }

  assert {
    condition     = length(distinct([for n in [1, 2, 3] : one(aws_autoscaling_group.this["wal-${n}"].availability_zones)])) == 3
    error_message = "The log's replicas are not in three zones."
  }
  assert {
    condition     = toset([for rule in aws_vpc_security_group_ingress_rule.clients : "${rule.cidr_ipv4} ${rule.to_port}"]) == toset(["10.0.0.0/8 443", "10.0.0.0/8 5432"])
    error_message = "Clients reach more than the two ports of the balancer."
  }
  assert {
    condition = [
      for name, template in aws_launch_template.this : name
      if contains(coalesce(template.network_interfaces[0].security_groups, []), aws_security_group.compute.id)
    ] == ["compute"]
    error_message = "The balancer reaches more than compute."
  }
  assert {
    condition = alltrue(flatten([for policy in aws_iam_role_policy.this : [
      for statement in jsondecode(policy.policy).Statement :
      !strcontains(join("", statement.Action), "*") && (!contains(statement.Resource, "*") || statement.Action == ["ecr:GetAuthorizationToken"])
    ]]))
    error_message = "A policy has a wildcard."
  }
  assert {
    condition     = [for service, policy in aws_iam_role_policy.this : service if strcontains(policy.policy, "secret:tls")] == ["compute"]
    error_message = "More than compute can read the certificate's key."
  }
  assert {
    condition     = { for service, policy in aws_iam_role_policy.this : service => length(jsondecode(policy.policy).Statement[3].Resource) } == { wal = 1, storage = 1, compute = 2, control = 3 }
    error_message = "A service can read a secret that it does not need."
  }
  assert {
    condition     = alltrue([for template in aws_launch_template.this : !strcontains(base64decode(template.user_data), "very-secret") && length(template.user_data) < 16000])
    error_message = "The user data holds a secret, or is too long."
  }
  assert {
    condition     = [output.url, output.postgres_address, output.store] == ["https://db.example.com", "db.example.com:5432", "s3://data/tarn"]
    error_message = "An output is wrong."
  }
}
