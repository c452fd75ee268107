# Clients reach only the load balancer, and it reaches only compute, which also passes on the console and the API.

locals {
  ports = {
    postgres = { outer = 5432, inner = 5433 }
    http     = { outer = var.tls == null ? 80 : 443, inner = 8433 }
  }
  vpc_id          = data.aws_subnet.first.vpc_id
  zones           = [for subnet in [data.aws_subnet.first, data.aws_subnet.second, data.aws_subnet.third] : subnet.availability_zone]
  security_groups = { balancer = aws_security_group.balancer.id, compute = aws_security_group.compute.id, cluster = aws_security_group.cluster.id }
  host            = var.tls == null ? aws_lb.this.dns_name : var.tls.domain
}

# A test cannot give the instances of one block different values.
data "aws_subnet" "first" { id = var.subnet_ids[0] }
data "aws_subnet" "second" { id = var.subnet_ids[1] }
data "aws_subnet" "third" { id = var.subnet_ids[2] }

resource "aws_security_group" "balancer" {
  name_prefix = "${var.name}-balancer-"
  vpc_id      = local.vpc_id
}

resource "aws_security_group" "compute" {
  name_prefix = "${var.name}-compute-"
  vpc_id      = local.vpc_id
}

resource "aws_security_group" "cluster" {
  name_prefix = "${var.name}-cluster-"
  vpc_id      = local.vpc_id
}

resource "aws_vpc_security_group_ingress_rule" "clients" {
  for_each          = { for pair in setproduct(keys(local.ports), var.allowed_cidrs) : join(" ", pair) => pair }
  security_group_id = aws_security_group.balancer.id
  cidr_ipv4         = each.value[1]
  ip_protocol       = "tcp"
  from_port         = local.ports[each.value[0]].outer
  to_port           = local.ports[each.value[0]].outer
}

locals {
  paths = merge(
    { services = { from = "cluster", to = "cluster", port = 7400 } },
    { for name, port in local.ports : name => { from = "balancer", to = "compute", port = port.inner } },
  )
}

resource "aws_vpc_security_group_ingress_rule" "inner" {
  for_each                     = local.paths
  security_group_id            = local.security_groups[each.value.to]
  referenced_security_group_id = local.security_groups[each.value.from]
  ip_protocol                  = "tcp"
  from_port                    = each.value.port
  to_port                      = each.value.port
}

resource "aws_vpc_security_group_egress_rule" "inner" {
  for_each                     = local.paths
  security_group_id            = local.security_groups[each.value.from]
  referenced_security_group_id = local.security_groups[each.value.to]
  ip_protocol                  = "tcp"
  from_port                    = each.value.port
  to_port                      = each.value.port
}

resource "aws_vpc_security_group_egress_rule" "https" {
  description       = "S3, Secrets Manager, the registry and packages"
  security_group_id = aws_security_group.cluster.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
}

resource "aws_lb" "this" {
  name                             = var.name
  load_balancer_type               = "network"
  internal                         = length(var.public_subnet_ids) == 0
  subnets                          = coalescelist(var.public_subnet_ids, var.subnet_ids)
  security_groups                  = [aws_security_group.balancer.id]
  enable_cross_zone_load_balancing = true
  lifecycle {
    precondition {
      condition     = length(distinct(local.zones)) == 3
      error_message = "The subnets must be in three zones, or the loss of one zone could stop the log."
    }
  }
}

# TLS ends at the nodes, as PostgreSQL's starts inside its protocol.
resource "aws_lb_target_group" "this" {
  for_each             = local.ports
  name                 = "${var.name}-${each.key}"
  vpc_id               = local.vpc_id
  protocol             = "TCP"
  port                 = each.value.inner
  deregistration_delay = 120
  health_check {
    protocol            = var.tls == null ? "HTTP" : "HTTPS"
    port                = local.ports.http.inner
    path                = "/readyz"
    interval            = 5
    timeout             = 3
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "this" {
  for_each          = local.ports
  load_balancer_arn = aws_lb.this.arn
  protocol          = "TCP"
  port              = each.value.outer
  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.this[each.key].arn
  }
}
