# The secrets, and a role for each service that reads only its own.

locals {
  secrets = {
    wal     = ["TARN_CLUSTER_SECRET"]
    storage = ["TARN_CLUSTER_SECRET"]
    compute = ["TARN_CLUSTER_SECRET"]
    control = ["TARN_CLUSTER_SECRET", "TARN_ADMIN_TOKEN", "TARN_ADMIN_PASSWORD"]
  }
  tls_secrets = { for service in keys(local.secrets) : service => service == "compute" ? var.tls[*].secret_arn : [] }

  # The account, the region and the repository, if the image is in ECR.
  ecr = regexall("^([0-9]{12})\\.dkr\\.ecr\\.([a-z0-9-]+)\\.[a-z.]+/([^:@]+)", var.image)
}

data "aws_partition" "this" {}

data "aws_secretsmanager_random_password" "this" {
  for_each            = toset(local.secrets.control)
  password_length     = 48
  exclude_punctuation = true
}

resource "aws_secretsmanager_secret" "this" {
  for_each    = toset(local.secrets.control)
  name_prefix = "${var.name}/${each.key}-"
}

resource "aws_secretsmanager_secret_version" "this" {
  for_each      = aws_secretsmanager_secret.this
  secret_id     = each.value.id
  secret_string = data.aws_secretsmanager_random_password.this[each.key].random_password
  lifecycle {
    ignore_changes = [secret_string]
  }
}

resource "aws_iam_role" "this" {
  for_each    = local.secrets
  name_prefix = "${var.name}-${each.key}-"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "this" {
  for_each = local.secrets
  role     = aws_iam_role.this[each.key].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [for statement in concat(
      [
        { Action = ["s3:ListBucket"], Resource = [aws_s3_bucket.this.arn] },
        {
          Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
          Resource = ["${aws_s3_bucket.this.arn}/tarn/*"]
        },
        { Action = ["kms:Decrypt", "kms:GenerateDataKey"], Resource = [aws_kms_key.bucket.arn] },
        {
          Action   = ["secretsmanager:GetSecretValue"]
          Resource = concat([for name in each.value : aws_secretsmanager_secret.this[name].arn], local.tls_secrets[each.key])
        },
      ],
      # This action has no resource of its own.
      [for _ in local.ecr : { Action = ["ecr:GetAuthorizationToken"], Resource = ["*"] }],
      [for image in local.ecr : {
        Action   = ["ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
        Resource = ["arn:${data.aws_partition.this.partition}:ecr:${image[1]}:${image[0]}:repository/${image[2]}"]
      }],
    ) : merge(statement, { Effect = "Allow" })]
  })
}

resource "aws_iam_instance_profile" "this" {
  for_each    = local.secrets
  name_prefix = "${var.name}-${each.key}-"
  role        = aws_iam_role_policy.this[each.key].role
}
