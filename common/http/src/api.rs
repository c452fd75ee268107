//! A table of routes that is also their OpenAPI description.
//!
//! A route's parameters, body, credentials and replies are read from the types in its handler's signature, so the
//! description cannot drift from the code.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::handler::Handler;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::routing::{self, MethodFilter};
use axum::{Extension, Json, Router};
use schemars::JsonSchema;
use schemars::r#gen::{SchemaGenerator, SchemaSettings};
use serde_json::{Value, json};

use crate::ApiError;

pub struct Api<S = ()> {
    router: Router<S>,
    /// By path, and then by method.
    paths: Value,
    /// The paths as the router has them.
    patterns: BTreeSet<String>,
    schemas: SchemaGenerator,
}

impl<S: Clone + Send + Sync + 'static> Default for Api<S> {
    fn default() -> Self {
        let schemas = SchemaSettings::openapi3().into_generator();
        Self { router: Router::new(), paths: json!({}), patterns: BTreeSet::new(), schemas }
    }
}

impl<S: Clone + Send + Sync + 'static> Api<S> {
    /// `route` is a method and a path, such as `GET /v1/tenants/{tenant}`.
    #[must_use]
    pub fn route<H, T: 'static, A>(mut self, route: &str, summary: &str, handler: H) -> Self
    where
        H: Handler<T, S> + Signature<A>,
    {
        let (method, path) = route.split_once(' ').expect("a route is a method and a path");
        // OpenAPI has no way to say that a parameter takes the rest of the path.
        let described = path.replace("{*", "{");
        let names = described.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } });
        let fields = json!({ "summary": summary, "parameters": names.map(parameter).collect::<Value>() });
        let mut operation = Operation { fields, schemas: &mut self.schemas };
        H::describe(&mut operation);
        self.paths[&described][method.to_lowercase()] = operation.fields;
        self.patterns.insert(path.to_owned());
        let method = method.parse::<Method>().ok().and_then(|method| MethodFilter::try_from(method).ok());
        self.router = self.router.route(path, routing::on(method.expect("the method is a standard one"), handler));
        self
    }

    /// For code that passes requests on to these routes.
    pub fn router(&self) -> Router<S> {
        self.router.clone()
    }

    /// Keeps the description, and has one handler answer every request to these paths.
    pub fn answered_by<T: 'static>(self, handler: impl Handler<T, ()>) -> Api {
        let router =
            self.patterns.iter().fold(Router::new(), |router, path| router.route(path, routing::any(handler.clone())));
        self.finish(|_| router)
    }

    /// Gives the routes their state, and perhaps layers.
    pub fn finish(self, finish: impl FnOnce(Router<S>) -> Router) -> Api {
        Api { router: finish(self.router), paths: self.paths, patterns: self.patterns, schemas: self.schemas }
    }
}

impl Api {
    #[must_use]
    pub fn merge(mut self, mut other: Self) -> Self {
        self.schemas.definitions_mut().extend(other.schemas.take_definitions());
        for (path, methods) in other.paths.as_object_mut().into_iter().flatten() {
            for (method, operation) in methods.as_object_mut().into_iter().flatten() {
                self.paths[path][method] = operation.take();
            }
        }
        Self { router: self.router.merge(other.router), ..self }
    }

    /// The routes, and `GET /openapi.json`.
    pub fn into_router(mut self) -> Router {
        let mut schemas = self.schemas.take_definitions();
        for visitor in self.schemas.visitors_mut() {
            schemas.values_mut().for_each(|schema| visitor.visit_schema(schema));
        }
        let description = json!({
            "openapi": "3.0.3",
            "info": { "title": "Tarn", "version": env!("CARGO_PKG_VERSION") },
            "paths": self.paths,
            "components": {
                "schemas": schemas,
                "securitySchemes": {
                    "token": { "type": "http", "scheme": "bearer", "description": "The operator's token, or an API key." },
                    "connection_string": { "type": "apiKey", "in": "header", "name": "Neon-Connection-String" },
                    "password": { "type": "http", "scheme": "basic", "description": "`role.tenant` and its password." },
                    "user": { "type": "http", "scheme": "basic", "description": "A user's email address and password." },
                    "session": { "type": "apiKey", "in": "cookie", "name": "tarn_session" },
                    "link": { "type": "http", "scheme": "bearer", "description": "The token of a one-time link." },
                },
            },
        });
        let no_route =
            async || ApiError::not_found("there is no such route").hint("GET /openapi.json lists the routes.");
        self.router = self.router.route("/openapi.json", routing::get(Json(description)));
        self.into_routes().fallback(no_route)
    }

    /// Only the routes, for a process that leaves the other paths to another.
    pub fn into_routes(self) -> Router {
        let wrong_method = async |method: Method| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", format!("this route does not take {method}"))
        };
        self.router.method_not_allowed_fallback(wrong_method)
    }
}

/// An argument or the result of a handler.
pub trait Describe {
    fn describe(_: &mut Operation) {}
}

impl<T> Describe for State<T> {}

impl<T> Describe for Extension<T> {}

impl Describe for HeaderMap {}

/// One route's description.
pub struct Operation<'a> {
    fields: Value,
    schemas: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    /// Any one of `schemes` will do. They are named in [`Api::into_router`].
    pub fn security(&mut self, schemes: &[&str], who: &str) {
        self.fields["security"] = schemes.iter().map(|scheme| json!({ *scheme: [] })).collect();
        self.fields["description"] = who.into();
    }

    pub fn header(&mut self, name: &str, meaning: &str) {
        self.parameter(json!({ "name": name, "in": "header", "description": meaning, "schema": { "type": "string" } }));
    }

    pub fn query_parameter(&mut self, name: &str, meaning: &str) {
        self.parameter(json!({ "name": name, "in": "query", "description": meaning, "schema": { "type": "string" } }));
    }

    pub fn reply(&mut self, status: StatusCode, content_types: &[&str]) {
        let reply = &mut self.fields["responses"][status.as_str()];
        reply["description"] = status.canonical_reason().into();
        content_types.iter().for_each(|content_type| reply["content"][content_type] = json!({}));
    }

    pub fn reply_json<T: JsonSchema>(&mut self, status: StatusCode) {
        self.fields["responses"][status.as_str()]["content"] = self.content::<T>();
        self.reply(status, &[]);
    }

    pub fn failure<T: JsonSchema>(&mut self) {
        self.fields["responses"]["default"] = json!({ "description": "An error", "content": self.content::<T>() });
    }

    pub(crate) fn body<T: JsonSchema>(&mut self, max_bytes: usize) {
        let limit = format!("At most {max_bytes} bytes.");
        self.fields["requestBody"] = json!({ "description": limit, "required": true, "content": self.content::<T>() });
    }

    /// A body that is not JSON.
    pub fn raw_body(&mut self, content_type: &str, meaning: &str) {
        self.fields["requestBody"] =
            json!({ "description": meaning, "required": true, "content": { content_type: {} } });
    }

    pub(crate) fn query<T: JsonSchema>(&mut self) {
        for (name, schema) in std::mem::take(&mut T::json_schema(self.schemas).into_object().object().properties) {
            self.parameter(json!({ "name": name, "in": "query", "schema": schema }));
        }
    }

    fn parameter(&mut self, parameter: Value) {
        self.fields["parameters"].as_array_mut().expect("it starts as a list").push(parameter);
    }

    fn content<T: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.schemas.subschema_for::<T>() } })
    }
}

/// A function whose arguments and result can be described.
pub trait Signature<Arguments> {
    fn describe(operation: &mut Operation);
}

macro_rules! signature {
    ($($argument:ident),+) => {
        impl<F, R, $($argument: Describe),+> Signature<($($argument,)+)> for F
        where
            F: FnOnce($($argument),+) -> R,
            R: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)+
                R::Output::describe(operation);
            }
        }
    };
}

signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
signature!(A, B, C, D, E);
signature!(A, B, C, D, E, G);
