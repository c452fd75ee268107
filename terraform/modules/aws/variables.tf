terraform {
  required_version = ">= 1.9"
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

variable "name" {
  description = "The start of every resource's name."
  type        = string
  default     = "tarn"
  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,18}[a-z0-9]$", var.name))
    error_message = "A name has 2 to 20 lower-case letters, digits and hyphens."
  }
}

variable "image" {
  description = "Tarn's container image for x86-64, in ECR or in a registry that needs no login. Pin its tag."
  type        = string
  validation {
    condition     = can(regex("^[a-z0-9][A-Za-z0-9._/:@-]*$", var.image))
    error_message = "That is not the name of an image."
  }
}

variable "subnet_ids" {
  description = "Three private subnets in three zones of one VPC, which reach S3, Secrets Manager and the registry."
  type        = list(string)
  validation {
    condition     = length(distinct(var.subnet_ids)) == 3
    error_message = "Give three subnets."
  }
}

variable "public_subnet_ids" {
  description = "Subnets of the same zones for a load balancer that faces the internet. Without them it is internal."
  type        = list(string)
  default     = []
  validation {
    condition     = length(var.public_subnet_ids) == 0 || var.tls != null
    error_message = "A load balancer that faces the internet needs tls."
  }
}

variable "allowed_cidrs" {
  description = "The IPv4 networks that may reach the load balancer."
  type        = set(string)
}

variable "tls" {
  description = "A DNS name that you point at the load balancer, and a secret whose JSON has its PEM `certificate` and `key`."
  type        = object({ domain = string, secret_arn = string })
  default     = null
}

variable "instance_types" {
  description = "The log and compute need instance storage."
  type = object({
    wal     = optional(string, "c6id.large")
    compute = optional(string, "m6id.xlarge")
    storage = optional(string, "m6i.large")
    control = optional(string, "m6i.large")
  })
  default = {}
}

variable "compute_nodes" {
  description = "The group grows and shrinks between these to hold its CPU near 60%."
  type        = object({ min = optional(number, 2), max = optional(number, 8) })
  default     = {}
}

variable "storage_nodes" {
  description = "How many fold the log into the bucket."
  type        = number
  default     = 2
}

variable "settings" {
  description = "More TARN_* variables for every process. They are not secret."
  type        = map(string)
  default     = {}
  validation {
    condition     = alltrue([for name, value in var.settings : can(regex("^TARN_[A-Z_]+$", name)) && !strcontains(value, "\n")])
    error_message = "A setting is a TARN_* variable with a value of one line."
  }
}
