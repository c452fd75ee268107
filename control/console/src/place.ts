// Who is signed in, and which tenant and database they are looking at.

import { createContext, use } from "react";

import type { Rank, User } from "./api/types";

export interface Place {
  tenant: string;
  /** The tenant's path in the API. */
  api: string;
  /** The server decides. These only hide what it would refuse. */
  mayWrite: boolean;
  isOwner: boolean;
}

export const UserContext = createContext<User | null>(null);
export const PlaceContext = createContext<Place | null>(null);

export const useUser = (): User => use(UserContext) as User;
export const usePlace = (): Place => use(PlaceContext) as Place;

export function rankIn(user: User, tenant: string): Rank | undefined {
  return user.operator ? "owner" : user.tenants.find(({ name }) => name === tenant)?.role;
}

export function pageOf(tenant: string, page = "", database?: string): string {
  const search = database === undefined ? "" : `?${new URLSearchParams({ db: database })}`;
  return `/console/t/${encodeURIComponent(tenant)}${page && "/"}${page}${search}`;
}
