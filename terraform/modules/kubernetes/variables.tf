terraform {
  required_version = ">= 1.9"
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes", version = "~> 3.0" }
  }
}

variable "namespace" {
  description = "It is created, and holds this one cluster."
  type        = string
  default     = "tarn"
}

variable "image" {
  description = "Tarn's container image. Pin its tag."
  type        = string
}

variable "store" {
  description = "The bucket, such as s3://my-bucket/tarn."
  type        = string
}

variable "secrets" {
  description = "The services' shared secret, the operator's token, and the first password of role postgres."
  type        = object({ cluster_secret = string, admin_token = string, admin_password = string })
  sensitive   = true
}

variable "store_credentials" {
  description = "Variables such as AWS_ACCESS_KEY_ID, unless the service accounts have an identity in the cloud."
  type        = map(string)
  default     = {}
  sensitive   = true
}

variable "service_account_annotations" {
  description = "For both service accounts, tarn and tarn-control, such as their role in the cloud."
  type        = map(string)
  default     = {}
}

variable "settings" {
  description = "More variables for every process, such as AWS_REGION or TARN_ADVERTISE_PG."
  type        = map(string)
  default     = {}
}

variable "tls_secret" {
  description = "A Secret of type kubernetes.io/tls in the namespace, which turns on TLS for clients."
  type        = string
  default     = null
}

variable "service" {
  description = "How clients reach the compute nodes."
  type        = object({ type = optional(string, "ClusterIP"), annotations = optional(map(string), {}) })
  default     = {}
}

variable "compute_nodes" {
  description = "A Deployment keeps `min`. Under load, Tarn's autoscaler adds pods up to `max`."
  type        = object({ min = optional(number, 2), max = optional(number, 8) })
  default     = {}
  validation {
    condition     = 1 <= var.compute_nodes.min && var.compute_nodes.min <= var.compute_nodes.max
    error_message = "min is from 1 to max."
  }
}

variable "storage_nodes" {
  description = "How many fold the log into the bucket."
  type        = number
  default     = 2
}

variable "log_volume" {
  description = "The disk of each replica of the log. Choose the class that syncs fastest."
  type        = object({ class = optional(string), size = optional(string, "20Gi") })
  default     = {}
}

variable "spread_over" {
  description = "The label of nodes by which the log's replicas are kept apart."
  type        = string
  default     = "topology.kubernetes.io/zone"
}

variable "resources" {
  description = "Each service's cores, and its memory, which is also its limit."
  type = object({
    wal     = optional(object({ cpu = number, memory = string }), { cpu = 1, memory = "1Gi" })
    control = optional(object({ cpu = number, memory = string }), { cpu = 1, memory = "1Gi" })
    storage = optional(object({ cpu = number, memory = string }), { cpu = 2, memory = "4Gi" })
    compute = optional(object({ cpu = number, memory = string }), { cpu = 4, memory = "8Gi" })
  })
  default = {}
}
